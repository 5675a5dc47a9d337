#!/bin/sh
# From a file of weights to labels with curl, and then the rest of a model's life.
set -eu
url=${Q8D_URL:-http://localhost:8000}
cd "$(dirname "$0")"

request() {
    curl --silent --show-error --fail-with-body "$@"
}

# This file names its own steps and labels. For one that does not, give them as here.
# A model this small takes little memory even in float32.
settings='layers=fc1,relu,fc2,softmax&labels=0,1,2,3,4,5,6,7,8,9&precision=float32'
request -T models/digits.safetensors -o /dev/null "$url/v1/models/example-curl?$settings"
request "$url/v1/models/example-curl/infer?top_k=3" --data-binary @digit.json

# Its description, and its end.
request "$url/v1/models/example-curl"
request -X DELETE "$url/v1/models/example-curl"

# An operator needs no model.
request "$url/v1/ops/sum" -d '{"inputs": [[1, 2], [10, 20], [100, 200]]}'
