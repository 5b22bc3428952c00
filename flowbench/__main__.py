from flowbench.cli import main

raise SystemExit(main())
