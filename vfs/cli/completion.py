"""Shell completion, made from the commands' parsers. Pressing Tab starts no Python."""

import argparse
import shlex
from collections.abc import Iterable

from vfs.base.options import LISTS, OPTIONS
from vfs.cli.main import COMMANDS, parser_for, subcommands
from vfs.formats.registry import FORMATS

_BASH = """\
# Completion for runfs, written by runfs install.
_runfs() {
    local current=${COMP_WORDS[COMP_CWORD]} previous=${COMP_WORDS[COMP_CWORD-1]}
    local word words= before=
    COMPREPLY=()
    # Bash makes three words of --format=npy.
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
        # Bash ends a word at a colon, which the name of every instrument source holds.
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
    if "-o" in action.option_strings and action.dest == "settings":
        return [name + "=" * bool(option.metavar) for name, option in OPTIONS.items()]
    known = {"format": ["auto", *FORMATS], "list": list(LISTS)}
    return known.get(action.const) or list(map(str, action.choices or ()))


def _flags(command: str) -> list[argparse.Action]:
    parser = parser_for(command)
    actions = [a for each in (parser, *subcommands(parser).values()) for a in each._actions]
    shown = [a for a in actions if a.option_strings and a.help != argparse.SUPPRESS]
    return list({action.option_strings[0]: action for action in shown}.values())


def _subcommands(command: str) -> list[str]:
    return list(subcommands(parser_for(command)))


def _words(words: Iterable[str]) -> str:
    return shlex.quote(" ".join(words))


def bash_completion() -> str:
    flags = {command: _flags(command) for command in COMMANDS}
    values = {
        flag: _choices(action)
        for actions in flags.values()
        for action in actions
        for flag in action.option_strings
        if _choices(action)
    }
    values |= {command: words for command in COMMANDS if (words := _subcommands(command))}
    flags["*"] = flags.pop("mount")
    by_flag = [f"        {flag}) words={_words(words)} ;;" for flag, words in values.items()]
    by_command = [
        f"            {command}) words={_words(f for a in actions for f in a.option_strings)} ;;"
        for command, actions in flags.items()
    ]
    return (
        _BASH.replace("@VALUES@", "\n".join(by_flag))
        .replace("@FLAGS@", "\n".join(by_command))
        .replace("@COMMANDS@", _words(COMMANDS))
    )


def _zsh_spec(action: argparse.Action, flag: str) -> str:
    text = (action.help or "") % vars(action)
    help = text.replace("[", r"\[").replace("]", r"\]")
    if action.nargs == 0:
        return shlex.quote(f"*{flag}[{help}]")
    values = f"({' '.join(_choices(action))})" if _choices(action) else "_files"
    return shlex.quote(f"*{flag}{'=' if flag.startswith('--') else '+'}[{help}]:value:{values}")


def zsh_completion() -> str:
    cases = []
    for command in COMMANDS:
        specs = [_zsh_spec(a, flag) for a in _flags(command) for flag in a.option_strings]
        if words := _subcommands(command):
            specs.append(shlex.quote(f"1:action:({' '.join(words)})"))
        arguments = " \\\n        ".join([*specs, "'*:path:_files'"])
        cases.append(f"    {command}) _arguments -S {arguments} ;;")
    commands = " ".join(shlex.quote(f"{name}:{summary}") for name, (_, summary) in COMMANDS.items())
    return _ZSH.replace("@FLAGS@", "\n".join(cases)).replace("@COMMANDS@", commands)
