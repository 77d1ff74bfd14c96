"""Run a program with the bugs' watchers, and report which bugs it hits.

hooks.py, hits.py and watch.py run inside that program: Python 3.10 or later, without bugbook.
"""
