"""A small project that both the first release and today's code run, each in processes of its own.

It stands for a user's code, so it keeps to the documented names, the commands and the models. If today's code needs a
change here, then users need the same change in their projects.
"""
