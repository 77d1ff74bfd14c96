"""Say whether the script in a pasted bug report fails as the report claims.

1. bug_report.py reads a file. extract/ takes the script out of it, and claim.py the claim.
2. investigation.py runs the script. costs.py and reruns.py follow up on the result.
3. comment.py puts what was found into words.
"""
