"""Tables of delays, as people and spreadsheets save them."""

import random
import re
from itertools import combinations

import pytest

from webhook.inputs.delay_table import parse_delay_table
from webhook.model.refusal import Refusal

HALF = {("a", "b"): 4500, ("a", "c"): 1_200_000, ("b", "c"): 15_000}
SAME_TABLE = {
    "clean": ",a,b,c\na,,4.5,1200\nb,,,15\nc,,,\n",
    "a corner, CRLF, no last newline": "from\\to,a,b,c\r\na,,4.5,1200\r\nb,,,15",
    "CR alone": ",a,b,c\ra,,4.5,1200\rb,,,15\r",
    "semicolons and decimal commas": ";a;b;c\na;;4,5;1200\nb;;;15\n",
    "grouped with a point": ";a;b;c\na;;4,5;1.200\nb;;;15\n",
    "grouped with a narrow space": ";a;b;c\na;;4,5;1\u202f200,00\nb;;;15\n",
    "grouped with a comma": ',a,b,c\na,,4.5,"1,200"\nb,,,15\n',
    "quoted decimal commas": ',a,b,c\na,,"4,5",1200\nb,,,15\n',
    "Excel's hint": "sep=;\n;a;b;c\na;;4,5;1200\nb;;;15\n",
    "tabs": "\ta\tb\tc\na\t\t4.5\t1200\nb\t\t\t15\n",
    "a title": "Round trips, measured in May\n\n,a,b,c\na,,4.5,1200\nb,,,15\n",
    "a padded title and a date": "Round trips,,,\nExported,2026,,\n,,,\n,a,b,c\na,,4.5,1200\nb,,,15\n",
    "comments and a footnote": "# by ping\n,a,b,c\na,,4.5,1200\n# slow\nb,,,15\n\nSource: the lab\n",
    "an empty column on each side": ",,a,b,c,\n,a,,4.5,1200,\n,b,,,15,\n",
    "spaces and case": " , A , B , C \n A , , 4.5 , 1200 \n B , , , 15 \n",
    "marks for unknown": ",a,b,c\na,-,4.5,1200\nb,N/A,x,15\nc,?,NaN,#N/A\n",
    "units in cells": ",a,b,c\na,,4500us,1.2 s\nb,,,15 MS\n",
    "a unit in the corner": "RTT (s),a,b,c\na,,0.0045,1.2\nb,,,.015\n",
    "a unit in the title": "Delay in microseconds\n,a,b,c\na,,4500,1200000\nb,,,15000\n",
    "units in the header": ",a (ms),b (us),c (s)\na,,4500,1.2\nb,,,0.015\n",
    "a row of units": ",a,b,c\n,ms,us,s\na,,4500,1.2\nb,,,0.015\n",
    "exponents and float noise": ",a,b,c\na,,4.500000000000001,1.2E+03\nb,,,14.999999999999998\n",
    "no corner cell": '"a","b","c"\n"a",NA,4.5,1200\n"b",NA,NA,15\n',
    "Markdown": "| | a | b | c |\n|---|---|--:|---|\n| a | | 4.5 | 1200 |\n| b | | | 15 |\n",
    "the header again": ",a,b,c\na,,4.5,1200\n,a,b,c\nb,,,15\n",
    "totals and remarks": ",a,b,c,Notes,Mean\na,,4.5,1200,new fibre,602\nb,,,15,,15\nTotal,,4.5,1215,,\n",
    "the names last": "c,b,a,node\n1200,4.5,,a\n15,,,b\n",
    "wide digits": ",a,b,c\na,,\uff14.5,1200\nb,,,15000 \xb5s\n",
    "only the columns in use": ",b,c\na,4.5,1200\nb,,15\n",
}


@pytest.mark.parametrize("text", SAME_TABLE.values(), ids=SAME_TABLE)
def test_every_spelling_gives_the_same_table(text):
    assert parse_delay_table(text) == HALF


@pytest.mark.parametrize(
    ("text", "table"),
    [
        (",a,b\na\nb,7\n", {("b", "a"): 7000}),
        (",b\na,0.0001\n", {("a", "b"): 1}),
        (",a,b\na,,1.250\n", {("a", "b"): 1250}),
        (";a;b\na;0,125;1,250\n", {("a", "a"): 125, ("a", "b"): 1250}),
        ("rack,1,2\n1,,3\n2,4,\n", {("1", "2"): 3000, ("2", "1"): 4000}),
        (",1,2\n1,0,3\n2,4,\n", {("1", "1"): 0, ("1", "2"): 3000, ("2", "1"): 4000}),
        ("ms,1,2\n1,,3\n2,4,\n", {("1", "2"): 3000, ("2", "1"): 4000}),
        (",192.0.2.1,192.0.2.2\n192.0.2.1,,3\n192.0.2.2,,\n", {("192.0.2.1", "192.0.2.2"): 3000}),
        ("Delays,by rack\nrack,1,2\n1,,3\n2,4,\n", {("1", "2"): 3000, ("2", "1"): 4000}),
        (",b\nx,4\n", {("x", "b"): 4000}),
        (",b1/r1\nb2/r1,2\n", {("b2/r1", "b1/r1"): 2000}),
        ("Sites in US\n,b\na,2\n", {("a", "b"): 2000}),
        (",us,eu\nus,1,80\neu,80,\n", {("us", "us"): 1000, ("us", "eu"): 80_000, ("eu", "us"): 80_000}),
    ],
)
def test_small_tables(text, table):
    assert parse_delay_table(text) == table


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "line 1: there is no row of names"),
        ("a b c\n1 2 3\n", "line 1: there is no row of names"),
        ("0,4\n4,0\n", "line 1: there is no row of names"),
        (",a,b\n", "holds no delay"),
        (",a,b\na,,\n", "holds no delay"),
        (",Edge 1\nb,4\n", "line 1: 'edge 1' cannot be the name of a node"),
        ("a,b,c\n0,4,18\n4,0,15\n", "line 2: the rows have no names"),
        ("a,b,c\n0,4.5,11\n4.5,0,15\n11,15,0\n", "line 2: the rows have no names"),
        ("a,b,c\n,4,18\n4,,15\n18,15,\n", "line 2: the rows have no names"),
        ("a,b,c\nx,4,18\n5,x,15\n19,16,x\n", "line 2: the rows have no names"),
        (",a,b,c\n0,0,1,2\n1,1,0,3\n2,2,3,0\n", "line 2: the rows have no names"),
        ("0,4,18\n4,0,15\n18,15,0\n", "line 1: there is no row of names"),
        (",5,6\n5,,7\n6,7,\n", "put a word such as rack in the corner"),
        (",4.5,18\n4.5,,15\n18,15,\n", "line 1: there is no row of names"),
        (",a,b\na,0,fast\nb,1,0\n", "line 2: 'fast' is not a delay"),
        (",a,b\na,0,4\nb,-4,0\n", "line 3: '-4' is not a delay"),
        (",a,b\na,0,1.2.3\n", "line 2: '1.2.3' is not a delay"),
        (",a,b\na,0,4 5\n", "line 2: '4 5' is not a delay"),
        (",a,b\na,0,1e99\n", "line 2: '1e99' is over an hour"),
        (",a,b\na,0,4,5\n", "line 2: '5' has no column name above it"),
        (",a,b\na,0,4\n,4,0\n", "line 3: the row has no name"),
        (",a,A\nb,1,2\n", "line 1: there are two columns named 'a'"),
        (",a,b\na,0,1\na,0,2\n", "line 3: there are two rows named 'a'"),
        (';a;b\na;0;"1,200"\n', "line 2: '1,200' is ambiguous: write 1200, or 1,2000"),
        (";a;b\na;0;1.200\n", "line 2: '1.200' is ambiguous"),
        ("from,to,ms\na,b,4\na,c,18\n", "line 2: the second column holds names too"),
        (",a,b,c\na,0,4,18\nb,0,15\nc,0\n", "line 3: each row is shorter than the last"),
    ],
)
def test_a_table_with_no_one_meaning_is_refused_with_its_line(text, message):
    with pytest.raises(Refusal, match=re.escape(message)):
        parse_delay_table(text)


@pytest.mark.parametrize("seed", range(4))
def test_random_tables_are_read_back_exactly(seed):
    rng = random.Random(seed)
    for _ in range(100):
        names = [f"n{n}" for n in range(rng.randint(1, 6))]
        table = {(a, b): rng.randrange(300_000) * 10 for a in names for b in names if rng.random() < 0.6}
        delimiter, mark = rng.choice([",.", ";,", ";.", "\t.", "\t,"])
        unit, blank = rng.choice(["", "ms", " ms"]), rng.choice(["", "-", "n/a"])
        rows = [["Round trips"]] * rng.randint(0, 1) + [[rng.choice(["", "node"]), *names]]
        for a in names:
            cells = (f"{table[a, b] / 1000:.2f}{unit}".replace(".", mark) if (a, b) in table else blank for b in names)
            rows.append([a, *cells])
        text = rng.choice(["\n", "\r\n", "\n\n"]).join(map(delimiter.join, rows))
        if table:
            assert parse_delay_table(text) == table, text


@pytest.mark.parametrize("diagonal", ["0", "0.0", "", "-", "x", "NaN"])
@pytest.mark.parametrize("half", ["both", "upper", "lower"])
def test_no_table_without_row_names_is_read(diagonal, half):
    rng = random.Random(0)
    for _ in range(50):
        size = rng.randint(3, 6)
        rows = [[diagonal if a == b else "" for b in range(size)] for a in range(size)]
        for a, b in combinations(range(size), 2):
            delay = rng.choice(["1", "2", "7", "18", "4.5", "30 ms"])
            rows[a][b], rows[b][a] = "" if half == "lower" else delay, "" if half == "upper" else delay
        header = [""] * rng.randint(0, 1) + [f"n{n}" for n in range(size)]
        with pytest.raises(Refusal, match="no name"):
            parse_delay_table("\n".join(map(",".join, [header, *rows])))


@pytest.mark.parametrize("seed", range(4))
def test_a_damaged_table_is_read_or_refused_but_never_crashes(seed):
    rng = random.Random(seed)
    pieces = [*',;\t|"\n\r\0 .-e#()\ufeff\u0663', "1e999", "9" * 50, "ms", "s", "a", ""]
    for _ in range(1000):
        text = list(rng.choice(list(SAME_TABLE.values())))
        for _ in range(rng.randint(1, 5)):
            start = rng.randrange(len(text) + 1)
            text[start : start + rng.choice([0, 1, 8])] = rng.choice(pieces)
        try:
            table = parse_delay_table("".join(text))
        except Refusal:
            continue
        assert all(a and b and type(delay) is int and delay >= 0 for (a, b), delay in table.items())
