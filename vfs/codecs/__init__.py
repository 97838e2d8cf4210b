"""Decoders for HDF5's chunk filters, which run without h5py."""
