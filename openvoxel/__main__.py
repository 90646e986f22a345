from openvoxel.cli.main import start

start()
