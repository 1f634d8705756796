"""The saved format. It lies below the classes that are saved, which each make their own record."""
