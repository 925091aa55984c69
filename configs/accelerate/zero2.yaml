compute_environment: LOCAL_MACHINE
num_machines: 1
num_processes: 8
distributed_type: DEEPSPEED
deepspeed_config:
  deepspeed_config_file: configs/deepspeed/zero2.json
  deepspeed_multinode_launcher: standard
  zero3_init_flag: false
