compute_environment: LOCAL_MACHINE
num_machines: 1
num_processes: 8
distributed_type: FSDP
fsdp_config:
  fsdp_version: 2
  fsdp_auto_wrap_policy: TRANSFORMER_BASED_WRAP
  fsdp_reshard_after_forward: true
  fsdp_state_dict_type: FULL_STATE_DICT
  # Every rank keeps the original's weights for the anchor, so every rank must load them.
  fsdp_cpu_ram_efficient_loading: false
