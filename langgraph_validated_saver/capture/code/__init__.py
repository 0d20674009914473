"""What a function's source or instructions tell, whatever the values are.

source.py finds the syntax tree of loaded code, and masking.py hides the secrets in it. scanner.py,
with scopes.py, lists what the code uses and changes, in the words of references.py. bytecode.py
does the same where there is no source. analysis.py keeps the result for each code object.

origins.py finds the expression that gave a variable its value, and taints.py what flows into that.
"""
