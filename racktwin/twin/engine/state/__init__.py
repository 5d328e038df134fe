"""What the engine remembers: `world` lists its arrays, and the other modules declare their records.

Times are seconds from the start of the inputs. An index is -1 where there is nothing to point to.
"""
