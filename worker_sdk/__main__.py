from worker_sdk.cli import main

main()
