"""Programs that run in a process of their own, some under another interpreter.

They import nothing from gradblame. The sandbox runs this empty file to see whether it works.
"""
