"""edgekit against its peers on emulated Raspberry Pis, in instructions and modelled cycles."""
