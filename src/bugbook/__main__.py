from bugbook.cli import main

raise SystemExit(main())
