# shellcheck shell=bash
# Downloads from Hugging Face, or from $HF_ENDPOINT. Source it after packages.sh.

# fetch_file REPOSITORY FOLDER FILE: leaves no file if the repository has none. Any other failure is
# an error, since a model without one of its settings could give wrong answers.
fetch_file() {
    local status url=${HF_ENDPOINT:-https://huggingface.co}/$1/resolve/main/$3
    status=$(curl --silent --show-error --location --retry 2 --create-dirs --output "$2/$3" \
        --write-out '%{http_code}' --header @<(echo "${HF_TOKEN:+Authorization: Bearer $HF_TOKEN}") \
        "$url") || return
    [[ $status != 200 ]] || return 0
    rm -f "$2/$3"
    [[ $status != 404 ]] || return 0
    say "$url gave the status $status; check the name, and set HF_TOKEN for a private model"
    return 1
}

# fetch_module REPOSITORY FOLDER PREFIX: the files of the root, or of the subfolder "NAME/".
fetch_module() {
    local file
    for file in config.json model.safetensors; do
        fetch_file "$1" "$2" "$3$file" || return
    done
    [[ -e $2/${3}model.safetensors ]] || return 0
    for file in tokenizer.json tokenizer_config.json sentence_bert_config.json; do
        fetch_file "$1" "$2" "$3$file" || return
    done
    [[ ! -e $2/${3}tokenizer.json ]] || return 0
    for file in vocab.txt added_tokens.json special_tokens_map.json; do
        fetch_file "$1" "$2" "$3$file" || return
    done
}

# fetch_model REPOSITORY FOLDER: the files that q8d reads. The folder appears whole or not at all,
# and one that is there is kept.
fetch_model() {
    [[ ! -d $2 ]] || return 0
    local module partial=$2.partial
    say "Downloading $1 into $2"
    rm -rf "$partial"
    fetch_file "$1" "$partial" modules.json &&
        fetch_file "$1" "$partial" config_sentence_transformers.json &&
        fetch_module "$1" "$partial" "" || return
    while read -r module; do
        fetch_module "$1" "$partial" "$module/" || return
    done < <(grep -soP '"path":\s*"\K\w[\w.-]*(?=")' "$partial/modules.json")
    if [[ -z $(find "$partial" -name model.safetensors) ]]; then
        say "$1 has no model.safetensors; check the name, or give --models a folder of your own"
        return 1
    fi
    mv "$partial" "$2"
}
