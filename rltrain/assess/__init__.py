"""The evidence for putting a policy to work.

`plan` says who plays what, `players` plays it on all cores, and `traces` records each episode.
`assessment` has the figures, `verdict` puts them in words, and `page` and `plots` show them.
"""
