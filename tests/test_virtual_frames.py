import json
from dataclasses import replace

import numpy as np
import pytest
import torch
import trimesh
from PIL import Image
from scipy.spatial import KDTree

from openvoxel.capture.surfaces import read_surface
from openvoxel.errors import CaptureError
from openvoxel.geometry.camera import Camera
from openvoxel.pipeline import model_captures, runner
from openvoxel.progress import Progress
from openvoxel.raster.triangles import rasterize
from openvoxel.reconstruct.virtual.cameras import CameraOptions, Survey
from openvoxel.reconstruct.virtual.renderers import MeshRenderer, blobs, renderer_for
from openvoxel.reconstruct.virtual.shading import ShadingOptions, shaded
from openvoxel.scene import Scene
from openvoxel.splats import splat_bytes
from openvoxel.store.folder import SceneFolder

CPU, UP = torch.device("cpu"), np.array([0.0, 0, 1])
QUICK = CameraOptions(
    widths=(96, 96), least_depth_width=96, places=12, headings=4, orbit=4, overviews=4, counts=(8, 16)
)
QUARTERS = np.uint8([[[255, 0, 0], [0, 255, 0]], [[0, 0, 255], [255, 255, 0]]]).repeat(8, 0).repeat(8, 1)


@pytest.fixture(autouse=True)
def _quick(monkeypatch):
    monkeypatch.setattr(model_captures, "CameraOptions", lambda: QUICK)
    monkeypatch.setattr("openvoxel.reconstruct.virtual.renderers.SAMPLES", 4000)


def build(capture, scene, **request):
    runner.run(runner.Request(scene, ["build"], capture, **request), Progress())
    return Scene(scene)


def painted(mesh):
    mesh.visual.vertex_colors = (127 + 100 * np.sin(3 * mesh.vertices)).astype(np.uint8)
    return mesh


def poster():
    """The unit square at z = 0, with red at its top left."""
    corners = np.array([[0.0, 0, 0], [1, 0, 0], [1, 1, 0], [0, 1, 0]])
    visual = trimesh.visual.TextureVisuals(corners[:, :2], image=Image.fromarray(QUARTERS))
    visual.material.diffuse = np.uint8([255] * 4)
    return trimesh.Trimesh(corners, [(0, 1, 2), (0, 2, 3)], visual=visual, process=False)


def test_a_floor_that_reaches_behind_the_camera_has_the_depth_of_its_plane():
    points = np.array(
        [[-50.0, -50, 0], [50, -50, 0], [50, 50, 0], [-50, 50, 0], [3, -1, 0], [3, 1, 0], [3, 0, 9]]
    )
    camera = Camera.looking_at(np.array([0, 0, 1.5]), np.array([2, 0, 1.0]), UP, (64, 48), 40)
    drawn, rays = rasterize(points, np.array([[0, 1, 2], [0, 2, 3], [4, 5, 6]]), camera), camera.rays()
    floor, wedge = np.isin(drawn.face, (0, 1)), drawn.face == 2
    assert floor[-1].all() and wedge[20, 32] and drawn.face[0, 0] == -1 and drawn.depth[0, 0] == 0
    assert drawn.depth[floor] == pytest.approx(-1.5 / rays[floor][:, 2], rel=1e-5)
    assert drawn.barycentric[wedge] @ points[4:] == pytest.approx(
        camera.unproject(drawn.depth)[wedge], abs=1e-4
    )
    assert camera.unproject(drawn.depth)[wedge][:, 0] == pytest.approx(3, abs=1e-4)


@pytest.mark.parametrize("suffix", [".obj", ".glb"])
def test_a_texture_is_drawn_the_right_way_round(tmp_path, suffix):
    poster().export(tmp_path / f"poster{suffix}")
    camera = Camera.looking_at(
        np.array([0.5, 0.5, 1]), np.array([0.5, 0.5, 0]), np.array([0, 1, 0]), (16, 16), 16
    )
    colour, depth = MeshRenderer(read_surface(tmp_path / f"poster{suffix}", colour=True)).render(camera)
    assert np.abs(colour * 255 - QUARTERS).max() < 2 and depth == pytest.approx(1)


def test_a_texture_that_is_missing_or_elsewhere_is_named_and_so_is_a_lack_of_colour(tmp_path):
    (folder := tmp_path / "mesh").mkdir()
    poster().export(folder / "poster.obj")
    [texture], [material] = folder.glob("*.png"), folder.glob("*.mtl")
    texture.rename(tmp_path / texture.name)
    material.write_text(material.read_text().replace(texture.name, f"../{texture.name}"))
    with pytest.raises(CaptureError, match=f"needs {texture.name}"):
        build(folder / "poster.obj", tmp_path / "scene")
    trimesh.creation.box().export(tmp_path / "bare.ply")
    with pytest.raises(CaptureError, match="has no colours"):
        build(tmp_path / "bare.ply", tmp_path / "scene")
    assert not (tmp_path / "scene").exists()


@pytest.mark.parametrize("scale", [1e-6, 1, 1e6])
def test_a_slanted_plane_is_lit_evenly_by_its_normal_up_to_the_pictures_edge(scale):
    camera = Camera.looking_at(np.array([0, 0, scale]), np.array([0.6 * scale, 0, 0]), UP, (160, 120), 150)
    depth, options = (-scale / camera.rays()[..., 2]).astype(np.float32), ShadingOptions()
    light = options.ambient + options.diffuse * UP @ camera.rotation @ trimesh.util.unitize(options.light)
    lit = shaded(np.full((120, 160, 3), 0.5), depth, camera)
    assert lit == pytest.approx((1 + options.black) / 2 * light, abs=1e-3)


def test_shading_outlines_a_thing_of_its_walls_colour_and_leaves_the_backdrop():
    camera = Camera.looking_at(np.zeros(3), np.array([1, 0, 0]), UP, (160, 120), 150)
    grey, depth = np.full((120, 160, 3), 0.5), np.full((120, 160), 2, np.float32)
    assert np.array_equal(shaded(grey, 0 * depth, camera), grey)
    depth[50:90, 60:100], depth[:10] = 1.8, 0
    lit = shaded(grey, depth, camera)[..., 0]
    wall, beside, thing = lit[70, [10, 57, 63]]
    assert beside < 0.7 * wall < wall < thing
    assert (lit[:10] == 0.5).all() and lit[11, 10] == pytest.approx(wall, abs=1e-3)


def test_a_mesh_is_lit_in_its_frames_unless_it_has_a_texture(tmp_path):
    box = trimesh.creation.box()
    box.visual.vertex_colors = np.uint8(128 + (box.vertices > 0))  # a single colour counts as none
    box.export(tmp_path / "box.ply")
    grey = Image.new("RGB", (4, 4), (128,) * 3)
    box.visual = trimesh.visual.TextureVisuals(box.vertices[:, :2] + 0.5, image=grey)
    box.visual.material.diffuse = np.uint8([255] * 4)
    box.export(tmp_path / "box.obj")

    def contrast(name):
        scene = build(tmp_path / name, tmp_path / f"{name}.ovx", changes={"build.voxel_size": 0.1})
        photo = scene.photo(scene.views[0])
        return np.ptp(np.quantile(photo[photo < 200], [0.15, 0.85]))

    assert contrast("box.ply") > 20 and contrast("box.obj") < 3
    sources = [SceneFolder(tmp_path / f"box.{kind}.ovx").manifest.source for kind in ("ply", "obj")]
    assert [source.vertex_colours for source in sources] == [True, False]


def open_room():
    room = trimesh.creation.box(bounds=[(0, 0, 0), (5, 4, 2.5)]).subdivide().subdivide()
    room.update_faces(room.face_normals[:, 2] < 0.5)
    room.invert()
    return painted(room)


def test_a_coarse_room_gets_wider_views_than_a_fine_one(tmp_path):
    open_room().export(tmp_path / "room.ply")
    samples = MeshRenderer(read_surface(tmp_path / "room.ply", colour=True)).samples
    for detail, focal in zip((0.005, 0.05), QUICK.focals, strict=True):
        [camera, *_] = Survey(replace(samples, detail=detail), CPU, QUICK).cover(UP, Progress()).cameras
        assert camera.fx / camera.width == pytest.approx(focal)


def test_a_room_is_seen_from_inside_and_upright_whatever_its_axes(tmp_path):
    room, turn = open_room(), trimesh.transformations.rotation_matrix(2, [1, 0.3, 0])
    room.apply_transform(turn).export(tmp_path / "room.ply")
    scene = build(tmp_path / "room.ply", tmp_path / "scene")
    cameras = [scene.camera(name) for name in scene.views]
    places = np.array([camera.position for camera in cameras]) @ turn[:3, :3]
    assert (places > 0.2).all() and (places < (4.8, 3.8, 2)).all()
    assert max(abs(camera.rotation[:, 0] @ turn[:3, 2]) for camera in cameras) < 0.02
    assert min(-camera.rotation[:, 1] @ turn[:3, 2] for camera in cameras) > 0.7
    voxels = scene.state.model.world_centers()
    assert np.quantile(KDTree(voxels).query(room.sample(500))[0], 0.85) < 0.1


def test_floaters_and_a_far_sky_do_not_move_the_cameras():
    random = np.random.default_rng(0)
    directions = trimesh.util.unitize(random.normal(size=(6000, 3)))
    ball, sky, floaters = directions[:4000], 300 * directions[4000:], random.uniform(-3, 3, (20, 3))

    def distance(points):
        survey = Survey(renderer_for(blobs(points), CPU).samples, CPU, QUICK)
        coverage = survey.cover(UP, Progress())
        assert not coverage.is_inside
        return max(np.linalg.norm(camera.position) for camera in coverage.cameras)

    assert 2 < distance(ball) < 4
    assert distance(np.concatenate([ball, sky, floaters])) == pytest.approx(distance(ball), rel=0.05)


def cameras_around(points):
    options = replace(QUICK, orbit=8)
    return Survey(renderer_for(blobs(points), CPU).samples, CPU, options).cover(UP, Progress()).cameras


def test_a_thing_on_a_wide_ground_fills_the_first_frames_and_is_whole_in_them():
    random = np.random.default_rng(0)
    ground = random.uniform(-3, 3, (3400, 3)) * (1, 1, 0)
    thing = trimesh.util.unitize(random.normal(size=(600, 3))) * (0.3, 0.3, 0.6) + (1, 0, 0.8)
    for camera in cameras_around(np.concatenate([ground, thing]))[: QUICK.overviews]:
        pixels = camera.project(thing)[0]
        assert camera.contains(pixels).mean() > 0.95
        assert np.ptp(pixels[:, 1]) > 0.6 * camera.height


def test_a_scan_from_one_side_is_seen_from_the_side_of_its_detail():
    random = np.random.default_rng(0)
    wall = random.uniform(-1, 1, (1600, 3)) * (1, 0, 1)
    balls = trimesh.util.unitize(random.normal(size=(2400, 3))) * 0.15
    balls += np.repeat([(-0.4, -0.2, 0), (0.4, -0.2, 0)], 1200, axis=0)
    assert max(camera.position[1] for camera in cameras_around(np.concatenate([wall, balls]))) < 0


def test_a_cloud_far_from_the_origin_gives_a_scene_that_keeps_its_frames_and_knows_its_source(tmp_path):
    ball = painted(trimesh.creation.icosphere(4))
    rows = np.column_stack([ball.vertices + 5e6, ball.visual.vertex_colors[:, :3]])
    np.savetxt(file := tmp_path / "ball.xyz", rows, "%.4f")
    build(file, tmp_path / "scene")
    scene = Scene((tmp_path / "scene").rename(tmp_path / "moved"))
    radii = np.linalg.norm(scene.state.model.world_centers() - 5e6, axis=1)
    assert np.median(radii) == pytest.approx(1, abs=0.08)
    rendering, photo = scene.render(scene.views[0]), scene.photo(scene.views[0])
    assert np.median(np.abs(rendering.color * 255 - photo)[rendering.depth > 0]) < 8
    assert len(scene.state.source.points) == len(rows)
    np.savetxt(file, rows[1:], "%.4f")
    with pytest.raises(CaptureError, match="has changed"):
        Scene(scene.path).state.source  # noqa: B018


@pytest.fixture(scope="module")
def splat(fused):
    return blobs(fused.model.world_centers(), fused.model.colours() / 255)


def test_photos_take_their_poses_from_the_trainer_and_their_depth_from_its_splat(views, splat, tmp_path):
    (photos := tmp_path / "photos").mkdir()
    (file := tmp_path / "model/point_cloud/iteration_7/point_cloud.ply").parent.mkdir(parents=True)
    file.write_bytes(splat_bytes(splat))
    entries = []
    for view in views:
        Image.fromarray(view.photo()).save(photos / view.name)
        own = view.camera
        sizes = {"width": 2 * own.width, "height": 2 * own.height, "fx": 2 * own.fx, "fy": 2 * own.fy}
        pose = {"position": own.position.tolist(), "rotation": own.rotation.tolist()}
        entries.append({"id": 0, "img_name": view.name.removesuffix(".png")} | sizes | pose)
    with pytest.raises(CaptureError, match="has no poses, and a splat holds none"):
        build(photos, tmp_path / "scene", splat=file)
    (tmp_path / "model/cameras.json").write_text(json.dumps(entries))
    scene = build(photos, tmp_path / "scene", splat=file)
    assert np.median(np.abs(scene.render(views[0].name).depth - views[0].depth().values)) < 0.03
    assert len(scene.state.source) == len(splat)
    stages = scene.state.stored.folder.manifest.stages
    assert build(None, scene.path).state.stored.folder.manifest.stages == stages


def test_photos_of_another_world_do_not_fit_the_splat(capture, splat, tmp_path):
    (tmp_path / "other.ply").write_bytes(splat_bytes(replace(splat, means=splat.means * (-1, 1, 1))))
    with pytest.raises(CaptureError, match="does not fit the cameras"):
        build(capture, tmp_path / "scene", splat=tmp_path / "other.ply")


def test_a_closed_box_is_no_room(tmp_path):
    painted(trimesh.creation.box((3, 2, 1)).subdivide()).export(tmp_path / "box.ply")
    samples = MeshRenderer(read_surface(tmp_path / "box.ply", colour=True)).samples
    assert not len(Survey(samples, CPU, QUICK).places_inside(UP))
    assert len(Survey(replace(samples, normals=-samples.normals), CPU, QUICK).places_inside(UP))


def test_a_holdout_is_refused_for_a_model_but_means_nothing_to_a_bare_mesh(tmp_path):
    painted(trimesh.creation.box()).export(file := tmp_path / "box.ply")
    changes = {"capture.holdout": 8, "build.voxel_size": 0.1}
    with pytest.raises(CaptureError, match="no photos to hold out"):
        build(file, tmp_path / "scene", changes=changes)
    assert not build(file, tmp_path / "scene", changes=changes | {"build.depth_only": True}).views
