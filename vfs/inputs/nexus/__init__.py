"""NeXus files, such as the master files of Eiger detectors."""
