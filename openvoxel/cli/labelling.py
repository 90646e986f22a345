"""Commands about classes: labels, and goals for a robot."""

from __future__ import annotations

import json
import math
import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from openvoxel.cli.options import (
    HERE,
    NO_MATCH,
    AsJson,
    Backbone,
    Changes,
    Checkpoint,
    Device,
    MetresPerUnit,
    SceneOption,
    label_settings,
)
from openvoxel.cli.terminal import point, print_table, printable, showing_progress
from openvoxel.errors import SetupError

if TYPE_CHECKING:
    from openvoxel.navigation.goals import Goals, Pose
    from openvoxel.navigation.object_goals import ObjectGoal

Replace = Annotated[bool, typer.Option("--force", help="Replace files that OpenVoxel did not write.")]
CLASSES_HELP = "Names with commas between them, or a .txt or .csv file with one on each line."
LIST_SUFFIXES = (".txt", ".csv", ".tsv")
MAX_USUAL_DISTANCE = 0.1  # of the scene's extent
POSE_COLUMNS = ("on the map (m)", "yaw (degrees)", "distance (m)", "in the world")


def _for_a_thing(text: str, *names: str, **options: Any) -> Any:
    return typer.Option(*names, help=f"For a thing: {text[0].lower()}{text[1:]}", **options)


def label(
    classes: Annotated[str, typer.Option(metavar="A,B,C", help=CLASSES_HELP)],
    scene: SceneOption = HERE,
    out: Annotated[Path | None, typer.Option(metavar="OUT.ply", help="Write the labelled points.")] = None,
    onto: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Label this cloud or mesh, and not the voxels.")
    ] = None,
    neighbours: Annotated[
        int,
        typer.Option(min=1, max=200, help="With --onto: the majority of so many voxels, such as 25 or 50."),
    ] = 1,
    backbone: Backbone = None,
    checkpoint: Checkpoint = None,
    metres_per_unit: MetresPerUnit = None,
    force: Replace = False,
    as_json: AsJson = False,
    device: Device = "auto",
    changes: Changes = None,
) -> None:
    """Give every point one of the classes, from the scene map or from depth alone. Prints the legend."""
    from openvoxel.capture.surfaces import read_surface
    from openvoxel.export import labelled_ply
    from openvoxel.scene import Scene

    if (onto is None and neighbours > 1) or (onto and not out):
        raise SetupError("--neighbours needs --onto FILE, and that needs --out.", "Add what is missing.")
    if out:
        labelled_ply.check_destination(out, force=force)
    names, surface = _class_names(classes), onto and read_surface(onto)
    with showing_progress() as progress:
        opened = Scene(scene, device=device, progress=progress, changes=label_settings(changes, backbone))
        labels = opened.label(names, checkpoint=checkpoint, metres_per_unit=metres_per_unit)
    if surface:
        if labels.usual_distance(surface.points) > MAX_USUAL_DISTANCE:
            raise SetupError(
                f"{onto} lies far from the scene.", "Give it in the capture's own axes and units."
            )
        labels = labels.at(surface.points, neighbours)
    if out:
        labelled_ply.write_labelled_ply(out, labels, surface.faces if surface else None)
    legend = labelled_ply.legend(labels)
    if as_json:
        print(json.dumps(legend, indent=2))
    else:
        columns = ("label", "colour", "points", "class")
        print_table(columns, [[entry[column] for column in columns] for entry in legend])


def goal(
    name: Annotated[
        str | None, typer.Argument(metavar="[CLASS]", help="The kind of thing to stop at.")
    ] = None,
    scene: SceneOption = HERE,
    query: Annotated[
        str | None, typer.Option(metavar="TEXT", help="Stop at the one thing that this describes.")
    ] = None,
    id_: Annotated[int | None, typer.Option("--id", metavar="N", help="Stop at this object or part.")] = None,
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Write the goals, a picture, and the map for ROS.")
    ] = None,
    robot_radius: Annotated[float, typer.Option(help="In metres.")] = 0.2,
    robot_height: Annotated[float, typer.Option(help="In metres; it passes under what is higher.")] = 1.2,
    camera_height: Annotated[
        float | None, _for_a_thing("Of the robot's camera, in metres.", show_default="the robot's height")
    ] = None,
    reach: Annotated[
        float | None, _for_a_thing("In metres from the robot's body.", show_default="0.8")
    ] = None,
    start: Annotated[
        str | None,
        _for_a_thing(
            "Where the robot is, in the world.", metavar="X,Y,Z", show_default="where the camera went"
        ),
    ] = None,
    trust_path: Annotated[
        bool, _for_a_thing("Floor that was not seen counts as free under the camera's path.", "--trust-path")
    ] = False,
    frame_id: Annotated[
        str | None,
        _for_a_thing("The ROS message's frame.", metavar="NAME", show_default="a bag's own, or map"),
    ] = None,
    ros: Annotated[bool, _for_a_thing("Print only the geometry_msgs/PoseStamped.", "--ros")] = False,
    min_area: Annotated[
        float,
        typer.Option(min=0, help="For a class: square metres of surface; smaller regions are left out."),
    ] = 0.125,
    metres_per_unit: MetresPerUnit = None,
    force: Replace = False,
    as_json: AsJson = False,
    device: Device = "auto",
    changes: Changes = None,
) -> None:
    """Find where a robot can stop: to see and reach one thing, or 30 cm from each thing of a class."""
    own: dict[str, Any] = {"camera_height": camera_height, "reach": reach, "frame_id": frame_id}
    own |= {"start": None if start is None else _point_in(start), "trust_path": trust_path or None}
    own = {key: value for key, value in own.items() if value is not None}
    if [name, query, id_].count(None) != 2:
        raise SetupError("a goal is for a CLASS, a --query or an --id.", "Give one of them.")
    if name is not None and (own or ros):
        flag = next(iter(own), "ros").replace("_", "-")
        raise SetupError(f"--{flag} is for one thing, and not for a class.", "Use --query or --id.")
    if ros and as_json:
        raise SetupError("--ros and --json each take the output.", "Give one: the JSON holds the message.")

    from openvoxel.export import goal_files
    from openvoxel.navigation.goals import Goals
    from openvoxel.scene import Scene

    if out:
        goal_files.check_destination(out, force=force)
    own |= {"robot_radius": robot_radius, "robot_height": robot_height, "metres_per_unit": metres_per_unit}
    with showing_progress() as progress:
        opened = Scene(scene, device=device, progress=progress, changes=label_settings(changes, None))
        found = (
            opened.goal(query, id_=id_, **own)
            if name is None
            else opened.goals(name, min_area=min_area, **own)
        )
    if out:
        goal_files.write_goal_files(out, found)
    if as_json:
        print(json.dumps(goal_files.as_document(found), indent=2))
    if isinstance(found, Goals):
        _report_goals(found, min_area, table=not as_json)
    else:
        _report_goal(found, table=not (as_json or ros), ros=ros)


def _report_goal(goal: ObjectGoal, *, table: bool, ros: bool) -> None:
    """A program that reads the output gets a ROS message only for a thing that is reached."""
    reached, subject = goal.status == "reachable", f"{goal.name} ({', '.join(map(str, goal.ids))}): "
    if table or not reached:
        print(printable(subject * bool(goal.ids) + goal.sentence), file=sys.stdout if table else sys.stderr)
    if table and goal.pose:
        tilt = f"{math.degrees(goal.pitch or 0):.0f}"
        print_table([*POSE_COLUMNS, "camera pitch (degrees)"], [(*_pose_cells(goal.pose), tilt)])
    if not reached:
        raise typer.Exit(NO_MATCH)
    if ros and goal.pose_stamped:
        print(json.dumps(goal.pose_stamped.model_dump()))


def _report_goals(goals: Goals, min_area: float, *, table: bool) -> None:
    rows = [(number, *_pose_cells(found.pose)) for number, found in enumerate(goals.goals, 1) if found.pose]
    if table and rows:
        print_table(["region", *POSE_COLUMNS], rows)
    if goals.area_off_the_map >= max(min_area, 1e-9):
        area = f"{goals.area_off_the_map:.2g} square metres"
        print(printable(f"{area} of {goals.name!r} lie away from the floor that was seen."), file=sys.stderr)
    elif not goals.goals:
        print(
            printable(f"No region of {min_area:g} square metres is labelled {goals.name!r}."), file=sys.stderr
        )
    if crowded := len(goals.goals) - len(rows):
        print(f"By {crowded} of {len(goals.goals)} regions, too little free floor was seen.", file=sys.stderr)
    if not rows:
        raise typer.Exit(NO_MATCH)


def _pose_cells(pose: Pose) -> tuple[str, ...]:
    return (
        point((pose.x, pose.y)),
        f"{math.degrees(pose.yaw):.0f}",
        f"{pose.distance:.2f}",
        point(pose.position),
    )


def _point_in(text: str) -> list[float]:
    try:
        return [*map(float, text.strip("()[] ").replace(",", " ").split())]
    except ValueError as error:
        raise SetupError(f"--start {text!r} is no point.", "Write it as 1.5,0,0.2.") from error


def _class_names(option: str) -> list[str]:
    from openvoxel.typed_files import read_names

    if not (option.lower().endswith(LIST_SUFFIXES) or os.path.isfile(option)):  # noqa: PTH113 (too long a name raises)
        return option.split(",")
    names = read_names(Path(option))
    if joined := [name for name in names if "," in name]:
        print(printable(f"A line of {option} is one class, so {joined[0]!r} is one."), file=sys.stderr)
    return names
