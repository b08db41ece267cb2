"""Random expressions of OpenCL C whose values the specification fixes to the last bit.

Each knows its type and a bound on its size, so that nothing overflows or is rounded at will.
"""

import random
from typing import NamedTuple

BITS = {"bool": 1, "char": 8, "uchar": 8, "short": 16, "ushort": 16}
BITS |= {"int": 32, "uint": 32, "long": 64, "ulong": 64}
INTEGERS, FLOATS = list(BITS)[1:], ["float", "double"]
NUMBERS = INTEGERS + FLOATS
ENUMS = {"enum Plain": "uint", "Signed": "int", "enum Small": "uchar", "enum Wide": "ulong"}
CONSTANTS = {"P0": "int", "P9": "int", "S1": "int", "S2": "int", "M1": "int", "W0": "int"}
CONSTANTS |= {"W1": "ulong", "true": "bool", "false": "bool", "'a'": "int", "'\\xf0'": "int"}
SPELLINGS = {"uchar": "unsigned char", "short": "signed short", "uint": "unsigned"}
SPELLINGS |= {"ulong": "unsigned long int", "long": "long signed", "ushort": "short unsigned"}
FLOAT_BITS = 12  # Inputs are smaller than 2 to this power.
DECLARATIONS = """
#pragma OPENCL FP_CONTRACT OFF
enum Plain { P0, P1 = 5u, P9 = P1 * 2 - 1 };
typedef enum { S0 = 1u, S1 = S0 - 3, S2 } Signed;
enum __attribute__((packed)) Small { M0, M1 = 200 };
enum Wide { W0 = 3, W1 = 1L << 40 };
""" + "".join(
    f"__attribute__((overloadable)) int chosen({name} x) {{ return {index}; }}\n"
    for index, name in enumerate(NUMBERS)
)

_LEVELS = ["?", "||", "&&", "|", "^", "&", "== !=", "< > <= >=", "<< >>", "+ -", "* / %"]
_LEVEL = {sign: level for level, signs in enumerate(_LEVELS) for sign in signs.split()}
_UNARY, _POSTFIX = len(_LEVELS), len(_LEVELS) + 1
_ON_INTEGERS = {"abs": 1, "clz": 1, "popcount": 1, "mad_hi": 3, "bitselect": 3}
_ON_INTEGERS |= dict.fromkeys(["min", "max", "hadd", "rhadd", "add_sat", "sub_sat"], 2)
_ON_INTEGERS |= dict.fromkeys(["abs_diff", "rotate", "mul_hi"], 2)
_ON_FLOATS = dict.fromkeys(["fabs", "floor", "ceil", "rint", "round", "trunc", "sign"], 1)
_ON_FLOATS |= dict.fromkeys(["fmin", "fmax", "min", "max", "fdim", "step"], 2) | {"fma": 3}
_MAGNITUDES = [0, 1, 7, 33, 255, 65536, 2**31 - 1, 2**31, 2**32 - 1, 2**32, 2**63 - 1]


class Expression(NamedTuple):
    text: str
    type: str  # Of a lane, in a vector.
    bits: int = 64  # The value is within 2 to this power of zero.
    level: int = _POSTFIX
    lanes: int = 0

    def within(self, level):
        """Parentheses only where they are needed, so that precedence is tested too."""
        return self.text if self.level >= level else f"({self.text})"


def whole_range(name):
    return FLOAT_BITS if name in FLOATS else BITS[name] - (name[0] not in "ub")


def promoted(name):
    return "int" if BITS.get(name, 32) < 32 else name


def common(first, second):
    return max(promoted(first), promoted(second), key=NUMBERS.index)


def bits_as(value, name):
    """The bound after a conversion."""
    if name in FLOATS:
        return value.bits + 1
    may_wrap = name[0] == "u" and value.type[0] not in "ub"
    return whole_range(name) if may_wrap else min(value.bits, whole_range(name))


def variable(name):
    return "v_" + name.split()[-1]


class Generator(random.Random):
    def __init__(self, seed):
        super().__init__(seed)
        self.packs = self.random() < 0.25  # Whether it uses `#pragma pack`.

    def scalar(self, depth):
        makers = [self.binary] * 4 + [self.unary, self.choice, self.choice, self.cast]
        makers += [self.call, self.call, self.lane, self.about]
        while depth and self.random() > 0.1:
            if made := self.pick(makers)(depth - 1):
                return made
        return self.leaf()

    def pick(self, options):
        return options[self.randrange(len(options))]

    def leaf(self):
        roll = self.random()
        if roll < 0.65:
            name = self.pick([*BITS, *FLOATS, *ENUMS])
            stored = ENUMS.get(name, name)
            text = variable(name)
            if name == "enum Small" or (name == "char" and roll < 0.2):  # A call promotes these.
                text = self.pick(["v_Small", f"(signed char){text}"])
                return Expression(f"{self.pick(['clz', 'chosen', '+'])}({text})", "int", 8, _UNARY)
            return Expression(text, stored, whole_range(stored))
        if roll < 0.77:
            name = self.pick(list(CONSTANTS))
            return Expression(name, CONSTANTS[name], 41 if name == "W1" else 8)
        if roll < 0.82:
            text = self.pick(["0.5", "3.", "1e1", "0x1.8p2", "0.1"])
            return self.pick([Expression(text, "double", 4), Expression(text + "f", "float", 4)])
        value, form = self.pick(_MAGNITUDES), self.pick(["{}", "0x{:X}", "0{:o}"])
        suffix = self.pick(["", "", "u", "L", "UL", "lu"])
        types = ["int", "uint", "long", "ulong"][2 * ("l" in suffix.lower()) :]
        types = [t for t in types if t[0] == "u"] if "u" in suffix.lower() else types
        types = [t for t in types if t[0] != "u"] or types if form == "{}" else types
        name = next(t for t in types if value < 2 ** whole_range(t))
        return Expression(form.format(value) + suffix, name, value.bit_length())

    def of_type(self, name, depth):
        """Without a cast if that can be found, since a cast would hide a wrong type."""
        for _ in range(6):
            if (value := self.scalar(depth)).type == name:
                return value
        return self.converted(value, name)

    def converted(self, value, name):
        may_not_fit = name[0] == "u" or value.bits >= whole_range(name)
        if value.type in FLOATS and name in INTEGERS and may_not_fit:
            mode = self.pick(["", "_rte", "_rtp", "_rtn", "_rtz"])
            return Expression(f"convert_{name}_sat{mode}({value.text})", name, whole_range(name))
        spelled = self.pick([name, SPELLINGS.get(name, name)])
        if self.random() < 0.2:
            return Expression(f"({spelled}){{{value.text}}}", name, bits_as(value, name))
        return Expression(f"({spelled}){value.within(_UNARY)}", name, bits_as(value, name), _UNARY)

    def cast(self, depth):
        return self.converted(self.scalar(depth), self.pick([*BITS, *FLOATS]))

    def unary(self, depth):
        sign, value = self.pick("+-~!"), self.scalar(depth)
        name = "int" if sign == "!" else promoted(value.type)
        overflows = sign == "-" and name in ("int", "long") and value.bits >= whole_range(name)
        if overflows or (sign == "~" and name in FLOATS):
            return None
        bits = bits_as(value._replace(type="double", bits=value.bits + 1), name)
        return Expression(f"{sign} {value.within(_UNARY)}", name, bits, _UNARY)

    def binary(self, depth):
        sign = self.pick(list(_LEVEL)[1:])
        left, right = self.scalar(depth), self.scalar(depth)
        if sign in "/%" and right.type not in FLOATS:
            right = Expression(f"{right.within(_LEVEL['&'])} & 126 | 1", promoted(right.type), 7, 3)
        return self.combined(left, sign, right)

    def combined(self, left, sign, right):
        level, name = _LEVEL[sign], common(left.type, right.type)
        text = f"{left.within(level)} {sign} {right.within(level + 1)}"
        if sign in ("||", "&&", "==", "!=", "<", ">", "<=", ">="):
            return Expression(text, "int", 1, level)
        if sign not in "+-*":
            if name in FLOATS:
                return None
            name = promoted(left.type) if sign in ("<<", ">>") else name
            return Expression(text, name, whole_range(name), level)
        bits = left.bits + right.bits if sign == "*" else max(left.bits, right.bits) + 1
        if name[0] == "u":
            return Expression(text, name, whole_range(name), level)
        fits = bits < (100 if name in FLOATS else whole_range(name))
        return Expression(text, name, bits, level) if fits else None

    def choice(self, depth):
        """OpenCL has no `?:` on a float."""
        condition, first = self.of_type(self.pick(list(BITS)), depth), self.scalar(depth)
        second = self.of_type(first.type, depth) if self.random() < 0.5 else self.scalar(depth)
        name = common(first.type, second.type)
        text = f"{condition.within(1)} ? {first.text} : {second.text}"
        return Expression(text, name, max(bits_as(first, name), bits_as(second, name)), 0)

    def about(self, depth):
        value = self.scalar(depth)
        return self.pick(
            [
                Expression(f"sizeof({value.text})", "ulong", 4, _UNARY),
                Expression(f"chosen({value.text})", "int", 4),
                value._replace(text=f"(v_int, {value.text})", level=_POSTFIX),
                Expression(f"(__typeof__({value.text}))1", value.type, 1, _UNARY),
            ]
        )

    def call(self, depth, name=None, lanes=0):
        name = name or self.pick(NUMBERS)
        table = _ON_FLOATS if name in FLOATS else _ON_INTEGERS
        function = self.pick(list(table))
        arguments = [
            self.vector(name, lanes, depth) if lanes else self.of_type(name, depth)
            for _ in range(table[function])
        ]
        text = f"{function}({', '.join(each.text for each in arguments)})"
        if name in FLOATS:
            bits = sum(each.bits + 1 for each in arguments)
            return Expression(text, name, bits, lanes=lanes) if bits < 100 else None
        if function.startswith("abs") and name[0] != "u":
            name = "u" + name
        return Expression(text, name, whole_range(name), lanes=lanes)

    def lane(self, depth):
        lanes = self.pick([2, 3, 4])
        value = self.vector(self.pick(NUMBERS), lanes, depth)
        index = self.randrange(lanes)
        selector = self.pick(["xyzw"[index], f"s{index}"])
        return Expression(f"{value.within(_POSTFIX)}.{selector}", value.type, value.bits)

    def vector(self, name, lanes, depth):
        while depth:
            made = self.pick([self.literal, self.lanewise, self.lanewise, self.call_on_vectors])
            if (value := made(name, lanes, depth - 1)) and value.type == name:
                return value
        return Expression(f"v_{name}{lanes}", name, whole_range(name), lanes=lanes)

    def call_on_vectors(self, name, lanes, depth):
        if self.random() < 0.7:
            return self.call(depth, name, lanes)
        value = self.vector(self.pick(NUMBERS), lanes, depth)
        saturated = name in INTEGERS and (value.type in FLOATS or self.random() < 0.5)
        text = f"convert_{name}{lanes}{'_sat' * saturated}({value.text})"
        bits = value.bits + 1 if name in FLOATS else whole_range(name)
        return Expression(text, name, bits, lanes=lanes)

    def for_a_lane(self, name, depth):
        """A scalar of no higher rank."""
        lower = ["bool", name, name, "int" if promoted(name) == name else name]
        return self.of_type(self.pick(lower), depth)

    def literal(self, name, lanes, depth):
        parts = [self.for_a_lane(name, depth) for _ in range(self.pick([1, lanes]))]
        if len(parts) > 2 and self.random() < 0.5:
            parts[-2:] = [self.vector(name, 2, depth)]
        bits = max(part.bits for part in parts) + 1 if name in FLOATS else whole_range(name)
        text = f"({name}{lanes})({', '.join(part.text for part in parts)})"
        return Expression(text, name, bits, _UNARY, lanes)

    def lanewise(self, name, lanes, depth):
        signs = ["?", "+", "-", "*"] + ["&", "|", "^", "<<", ">>"] * (name in INTEGERS)
        sign, left = self.pick(signs), self.vector(name, lanes, depth)
        right = self.vector(name, lanes, depth)
        if self.random() < 0.5 and (sign != "?" or promoted(name) == name):
            right = self.for_a_lane(name, depth)
            if sign not in ("<<", ">>") and self.random() < 0.5:
                left, right = right, left
        bits = left.bits + right.bits + 1 if name in FLOATS else whole_range(name)
        level = _LEVEL[sign]
        text = f"{left.within(level)} {sign} {right.within(level + 1)}"
        if sign == "?":
            text = f"v_bool ? {left.text} : {right.text}"
        return Expression(text, name, bits, level, lanes) if bits < 100 else None

    def struct(self, name, earlier):
        """Its definition, and the path, type and lanes of each number in it."""
        lines, places = [], []
        whole = "aligned(32)" if self.packs else "aligned(8)"  # There, one that lowers is refused.
        for index in range(self.randint(1, 4)):
            held, lanes = self.pick([*NUMBERS, *ENUMS]), self.pick([0, 0, 2, 3, 4])
            lanes *= held in NUMBERS
            spelled, inner = f"{held}{lanes or ''}", [("", ENUMS.get(held, held), lanes)]
            if earlier and self.random() < 0.2:
                spelled, inner = self.pick(earlier)
            array = self.pick(["", "", "", "[3]"])
            attribute = self.pick([""] * 6 + ["packed", "aligned(2)", "aligned(32)"])
            lines.append(f"{spelled} m{index}{array} {_attribute(attribute)};")
            places += [(f".m{index}{array and '[1]'}{path}", *rest) for path, *rest in inner]
        marks = [_attribute(self.pick(["", "", "", "packed", "packed", whole])) for _ in "ab"]
        keyword = self.pick(["struct"] * 5 + ["union"])
        text = f"typedef {keyword} {marks[0]} {{ {' '.join(lines)} }} {marks[1]} {name};\n"
        if self.packs and self.random() < 0.7:
            text = f"#pragma pack(push, {self.pick([1, 2, 4, 8])})\n{text}#pragma pack(pop)\n"
        return text, places

    def update(self, place, name, lanes, depth):
        """Stores to `place`, changes it where it lies, and reads it."""
        while True:
            sign = self.pick(["+", "-", "*"] + ["&", "|", "^", "<<", ">>"] * (name in INTEGERS))
            first = self.vector(name, lanes, depth) if lanes else self.of_type(name, depth)
            second = self.for_a_lane(name, depth)
            if first.bits + second.bits < 100 if lanes else self.combined(first, sign, second):
                read = place + ".y" * bool(lanes)
                return f"({place} = {first.text}, {place} {sign}= {second.text}, {read})"


def _attribute(text):
    return text and f"__attribute__(({text}))"
