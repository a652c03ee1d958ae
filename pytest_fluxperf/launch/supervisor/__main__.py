import os
import sys

if __name__ == "__main__":
    sys.path.append(os.path.abspath(os.path.join(__file__, *[os.pardir] * 4)))
    from pytest_fluxperf.launch.supervisor.program import main

    main()
