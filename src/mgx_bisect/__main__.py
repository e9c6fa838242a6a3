from mgx_bisect.cli import main

main()
