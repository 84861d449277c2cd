modelname: cvae_transformer_rc_rcxyz_kl
latent_dim: 4
num_layers: 1
pose_rep: rotquat
num_frames: 6
batch_size: 3
lr: 0.01
datapath: data/motions
