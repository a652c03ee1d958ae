#!/bin/bash
# A launch script in the style of Ascend's ModelZoo. Its trainer runs in the background and writes to a file.
Network="ConvNet"
export RANK_SIZE=1
batch_size=32

output=test/output/0
rm -rf ${output}
mkdir -p ${output}

nohup python3 main.py --batch-size=${batch_size} > ${output}/train_0.log 2>&1 &
wait

echo "Final Train Loss : $(tail -n 1 ${output}/train_0.log | awk '{print $NF}')"
