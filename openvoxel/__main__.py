from openvoxel.cli.main import main

main()
