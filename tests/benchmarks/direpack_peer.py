"""direpack's dcov on one data set. This script runs in the Python that has direpack.

Its arguments are a file of y and then X, the dimension, the most CPU seconds that its optimiser
may take, and a file for the basis. It prints the CPU seconds of the fit.
"""

import sys
import time

import numpy as np

if __name__ == "__main__":
    from direpack import sudire

    data, d, limit, basis = sys.argv[1:]
    table = np.loadtxt(data)
    options = {"max_iter": 1000, "max_cpu_time": float(limit)}
    model = sudire("dcov-sdr", n_components=int(d), optimizer_options=options, fit_ols=False)
    start = time.process_time()
    model.fit(table[:, 1:], table[:, 0])
    print(time.process_time() - start)
    np.savetxt(basis, model.x_loadings_)
