"""The kinds of target, with one class for each.

A class says how its arrays are checked, packed, moved, mixed, unpacked and padded. The engine, the
mixers, the sources and the previews ask these classes, and so need not know the kinds by name.
"""
