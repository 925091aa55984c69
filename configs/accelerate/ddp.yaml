compute_environment: LOCAL_MACHINE
num_machines: 1
num_processes: 8
distributed_type: MULTI_GPU
