"""The published THOR against momentum and `thor_muon`, on ResNet-50 and for whole schedules."""
