"""The work of `pytest --argtape`.

`first_run` watches the user's tests, and keeps a `job.Failure` for each that fails. When all have ended and
the devices are free, `explain` starts `second_run` or `script` in a new process, which fills a `folder`, and
then asks `argtape debug`. `scenes` knows simpler's tests, and `goldens` knows pypto-lib's. `crashes`
covers a first run that kills pytest.
"""

#: Hands the flag to the pytest processes that a conftest starts with arguments of its own.
SETTINGS = "ARGTAPE_PYTEST"
#: Names the job of a second run.
JOB = "ARGTAPE_PYTEST_JOB"
