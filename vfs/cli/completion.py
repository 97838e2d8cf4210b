"""Generate completion scripts from the commands' parsers, so that Tab needn't start Python."""

import argparse
import shlex
from collections.abc import Iterable

from vfs.base.options import LISTS, OPTIONS
from vfs.cli.main import COMMANDS, parser_for, subcommands
from vfs.tree.view import FORMAT_WORDS

_BASH = """\
# Completion for runfs, written by runfs install.
_runfs() {
    local current=${COMP_WORDS[COMP_CWORD]} previous=${COMP_WORDS[COMP_CWORD-1]}
    local word words= before=
    COMPREPLY=()
    # Bash splits --format=npy into three words.
    if [[ $current == = ]]; then
        current=
    elif [[ $previous == = ]]; then
        previous=${COMP_WORDS[COMP_CWORD-2]}
    fi
    for word in "${COMP_WORDS[@]:1:COMP_CWORD-1}"; do
        if [[ $word == -- ]]; then
            [[ $previous != -- ]] || mapfile -t COMPREPLY < <(compgen -c -- "$current")
            return
        fi
    done
    case $previous in
@VALUES@
    esac
    if [[ -n $words ]]; then
        before=${current%"${current##*,}"}
    elif [[ $current == -* ]]; then
        case ${COMP_WORDS[1]} in
@FLAGS@
        esac
    elif ((COMP_CWORD == 1)); then
        words=@COMMANDS@
        compopt -o plusdirs 2>/dev/null
    elif [[ ${COMP_WORDS[1]} =~ ^(un?mount|status|refresh)$ ]]; then
        while IFS= read -r word; do
            printf -v word %b "$word"
            [[ $word != "$current"* ]] || COMPREPLY+=("$word")
        done < <(findmnt -rn -t fuse.runfs -o TARGET)
        compopt -o filenames 2>/dev/null
        return
    elif word=${COMP_LINE:0:COMP_POINT} && word=${word##*[ =]} && [[ $word == *:* ]]; then
        # Bash splits words at colons, and every instrument source has one in its name.
        [[ $COMP_WORDBREAKS == *:* && $word != *[\\\\\\"\\']* ]] || return
        before=${word%:*}:
        before=${before/#\\~/$HOME}
        while IFS= read -r word; do
            [[ ! -d $word ]] || { word+=/ && compopt -o nospace 2>/dev/null; }
            COMPREPLY+=("$(printf %q "${word#"$before"}")")
        done < <(compgen -f -- "$before${word##*:}")
        return
    fi
    mapfile -t COMPREPLY < <(compgen -P "$before" -W "$words" -- "${current#"$before"}")
    [[ ${COMPREPLY[0]-} != *= ]] || compopt -o nospace 2>/dev/null
}
complete -o default -F _runfs runfs
"""

_ZSH = """\
#compdef runfs
# Written by runfs install.
local -a commands=(@COMMANDS@)
local command=mount
if ((CURRENT == 2)) && [[ $PREFIX != -* ]]; then
    _describe command commands
    _files
    return
elif ((CURRENT > 2 && ${commands[(I)${(b)words[2]}:*]})); then
    command=$words[2]
    shift words
    ((CURRENT--))
fi
case $command in
@FLAGS@
esac
"""


def _choices(action: argparse.Action) -> list[str]:
    """List the values to offer after a flag."""
    if "-o" in action.option_strings and action.dest == "settings":
        return [f"{name}=" if option.metavar else name for name, option in OPTIONS.items()]
    known = {"format": list(FORMAT_WORDS), "list": list(LISTS)}
    return known.get(action.const) or list(map(str, action.choices or ()))


def _flags(command: str) -> list[argparse.Action]:
    """List the flags that the help of a command or its subcommands shows, each once."""
    parser = parser_for(command)
    flags = {}
    for each in (parser, *subcommands(parser).values()):
        for action in each._actions:
            if action.option_strings and action.help != argparse.SUPPRESS:
                flags[action.option_strings[0]] = action
    return list(flags.values())


def _subcommands(command: str) -> list[str]:
    return list(subcommands(parser_for(command)))


def _words(words: Iterable[str]) -> str:
    return shlex.quote(" ".join(words))


def bash_completion() -> str:
    """Return the completion script for bash."""
    flags: dict[str, list[str]] = {}  # the flags of each command
    values: dict[str, list[str]] = {}  # what can follow each flag or command
    for command in COMMANDS:
        flags[command] = []
        values[command] = _subcommands(command)
        for action in _flags(command):
            flags[command] += action.option_strings
            if choices := _choices(action):
                values |= dict.fromkeys(action.option_strings, choices)
    flags["*"] = flags.pop("mount")  # the default command, so its case must come last
    by_flag = [
        f"        {flag}) words={_words(words)} ;;" for flag, words in values.items() if words
    ]
    by_command = [
        f"            {command}) words={_words(words)} ;;" for command, words in flags.items()
    ]
    return (
        _BASH.replace("@VALUES@", "\n".join(by_flag))
        .replace("@FLAGS@", "\n".join(by_command))
        .replace("@COMMANDS@", _words(COMMANDS))
    )


def _zsh_spec(action: argparse.Action, flag: str) -> str:
    """Describe a flag to zsh's `_arguments`."""
    text = (action.help or "") % vars(action)
    help = text.replace("[", r"\[").replace("]", r"\]")
    if action.nargs == 0:
        return shlex.quote(f"*{flag}[{help}]")
    values = f"({' '.join(_choices(action))})" if _choices(action) else "_files"
    joiner = "=" if flag.startswith("--") else "+"
    return shlex.quote(f"*{flag}{joiner}[{help}]:value:{values}")


def zsh_completion() -> str:
    """Return the completion script for zsh."""
    cases = []
    for command in COMMANDS:
        specs = [_zsh_spec(a, flag) for a in _flags(command) for flag in a.option_strings]
        if words := _subcommands(command):
            specs.append(shlex.quote(f"1:action:({' '.join(words)})"))
        arguments = " \\\n        ".join([*specs, "'*:path:_files'"])
        cases.append(f"    {command}) _arguments -S {arguments} ;;")
    commands = " ".join(shlex.quote(f"{name}:{summary}") for name, (_, summary) in COMMANDS.items())
    return _ZSH.replace("@FLAGS@", "\n".join(cases)).replace("@COMMANDS@", commands)
