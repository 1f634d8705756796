"""Interventions on abducted draws, and the motion that follows."""
