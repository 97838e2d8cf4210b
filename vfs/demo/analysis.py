"""The demo's TOML file, which corrects the run's frames with the dark run and makes a curve."""

from vfs.demo.run import ADU_PER_PHOTON, AGIPD, MOTOR_X, XGM

FILE = "scan.toml"
DARK_DIRECTORY = "dark"

TEXT = f"""\
input = "."                    # paths are relative to this file

[with]
dark = "{DARK_DIRECTORY}"                  # a run with no beam

[alias]
frames = "{AGIPD}/image.data@:,0"
energy = "{XGM}:output/data.intensityTD@flat"
x = "{MOTOR_X}/actualPosition"
pedestal = "with/dark/alias/frames@by=cellId@mean"
photons = "((frames - pedestal) / {ADU_PER_PHOTON})"
ring = "photons@:,304:312,60:68@total"
"curve.csv" = "(ring / energy)@by=x,0.1@mean"
"""
