#compdef lateen

# _lateen_choose PREFIX NAME:SUMMARY...: offers the subcommands, or lets the one that was typed go on.
_lateen_choose() {
    local prefix=$1
    local -a subcommands=("${@:2}")
    if ((CURRENT == 2)); then
        _describe command subcommands
    elif (($+functions[${prefix}_$words[2]])); then
        shift words
        ((CURRENT--))
        ${prefix}_$words[1]
    fi
}

# @FUNCTIONS@
_lateen_command "$@"
