from superpoint_ros.cli.main import main

main()
