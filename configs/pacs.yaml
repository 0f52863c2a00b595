# For scripts/generalise.py, not for `stylekit train`. Its defaults are the EFDM paper's protocol;
# these lines reduce the image size and the schedule for a CPU.
size: 96
epochs: 2
batch_size: 32
lr: 3e-3
workers: 0
seeds: [0, 1]
