"""pycondor, which calls condor_submit.

pool exec --temp -- python pycondor_job.py
"""

import subprocess
from pathlib import Path

from pycondor import Job

job = Job("greet", "/bin/echo", arguments="hello from pycondor", submit=".", output=".", log=".")
job.build_submit(fancyname=False)
subprocess.run(["condor_wait", "-wait", "120", job.log_file], check=True, capture_output=True)
print(Path(job.output_file).read_text(), end="")
