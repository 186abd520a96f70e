"""`python -m keras_augment`."""

from keras_augment.cli.main import main

raise SystemExit(main())
