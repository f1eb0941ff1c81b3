# Completion of lateen, for bash.
# shellcheck shell=bash

# Sets the caller's variables to what that command takes. `values` has the flags that take one.
_lateen_describe() {
    case $1 in
        # @CASES@
    esac
}

_lateen_offer() {
    if [[ $1 == @path ]]; then
        compopt -o default 2>/dev/null
    else
        mapfile -t COMPREPLY < <(compgen -W "$1" -- "$2")
    fi
}

_lateen() {
    local current=$2 name=lateen commands='' operands='' flags='' pending='' word
    local -A values=()
    COMPREPLY=()
    _lateen_describe "$name"
    for word in "${COMP_WORDS[@]:1:COMP_CWORD-1}"; do
        if [[ -n $pending ]]; then
            [[ $word == = ]] || pending='' # Bash makes three words of --flag=value.
        elif [[ $word == -- ]]; then
            _lateen_offer @path
            return
        elif [[ $word == -* ]]; then
            [[ -z ${values[$word]+set} ]] || pending=$word
        elif [[ " $commands " == *" $word "* ]]; then
            name+=" $word"
            _lateen_describe "$name"
        elif [[ $operands != @path ]]; then
            operands=''
        fi
    done
    if [[ -n $pending ]]; then
        _lateen_offer "${values[$pending]}" "$current"
    elif [[ $current == -* ]]; then
        _lateen_offer "$flags" "$current"
    else
        _lateen_offer "${commands:-$operands}" "$current"
    fi
}

complete -F _lateen lateen
