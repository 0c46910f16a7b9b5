# `torchbgs segment` and `torchbgs demo`. The comments beside the keys are their --help.
defaults:
  - base
  - trainer: cpu
  - _self_

masks: true # write masks/<frame number>.png
overlay: true # write overlay.mp4
detections: true # write detections.jsonl: each frame's time, boxes and centroids
events: true # write events.jsonl, events.csv and report.html: when motion starts and ends
clips: false # write one video file per event to clips/
tracks: true # write tracks.csv, and ids in the detections and the overlay
background: false # write background.png, as learned by the last frame; an image without objects also starts the model
save_stream: false # write stream.safetensors, for --resume

start: 0 # seconds to skip, or HH:MM:SS
end: null # stop before this time
stride: 1 # take every n-th frame
downscale: 1 # run the model on frames n times smaller; results keep the source's size
scan: null # analyse about 4 frames a second at 320x180; null does from 720p with masks=false overlay=false
join: false # process consecutive files of one camera as one stream
drop_frames: true # let a live source discard the frames for which the model is too slow
grey: false # run the model on brightness alone
bit_depth: null # bits that 16-bit files really use, such as 12
value_range: null # 16-bit values for black and white, such as [7600,8100]; null estimates a narrow range
fps: null # the rate of frames without timestamps; null takes the declared rate, or 25
frame_order: auto # of a directory; or name, decimal, day_first, month_first, rollover, modified
frame_pattern: null # a glob that selects the frames or videos of a directory, such as gate1_*
channel: null # the channel of a TIFF hyperstack, from 0; null reads up to 3 as colour
z_slice: null # the slice of a TIFF hyperstack, from 0

initialization: estimate # start from a background estimated from the first 600 frames; first_frame is causal
min_area: null # source pixels that an object needs for a box; null is 6 for fusion_net and 25 for other models
threshold: null # an offset on the score, 0 unless resumed; higher finds less
learning_rate: null # a multiplier on the model's own, 1 unless resumed

event_gap: 1.0 # seconds without motion that end an event
event_min_duration: 0.2 # seconds of motion that an event needs
event_min_area: 0 # source pixels that an object needs to count for events
event_max_area: null # the most that it may have; up to 1, a fraction of the frame
pre_roll: 1.0 # seconds that a clip includes before its event
post_roll: 1.0 # seconds that a clip includes after its event
track_gap: 1.0 # seconds for which an undetected object keeps its id
track_max_distance: 2.0 # box lengths by which an object may miss its predicted position

device: cpu # or cuda, cuda:1
batch_size: null # inputs of one size that share each step; null is 1 on a CPU, and up to 8 on a GPU
compile: null # true waits for the compiler, false runs eagerly, null compiles in the background

roi: null
regions: null
exclude: null
resume: null
overwrite: false
