"""Jobs that ask h5py about any HDF5 file, and the plain records that they answer with."""
