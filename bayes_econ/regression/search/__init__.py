"""The posterior over subsets of terms, by enumeration or by sampling. All of it works on arrays."""
