"""Templates for the statements of generated programs. `Scope` fills in the fields.

`a` is a variable; `b` and `c` broadcast with it; `axis`, `key` and the rest fit it. A statement
that NumPy refuses is dropped, so a template need not suit every dtype and shape.
"""


def listed(text):
    return [item.strip() for line in text.strip().splitlines() for item in line.split(" ; ")]


ARITHMETIC = listed("""
{a} + {b} ; {a} * {b} ; {a} - {b} ; {b} - {a} ; {b} * {a} + {c} ; {a} * {a} ; -{a} ; {a} ** 2
{a} / (abs({b}) + 1) ; {b} / (np.abs({a}) + 0.5) ; {a} ** 3 ; np.square({a}) ; abs({a})
np.maximum({a}, {b}) ; np.minimum({b}, {a}) ; np.clip({a}, {b}, {c}) ; np.fmax({a}, {b})
np.where({mask}, {a}, {b}) ; np.where({mask}, {b}, {c}) ; np.where({a} > 0.1, {a}, 0.5 * {a})
np.where({a} > 0.1, np.log({a}), {b}) ; np.where({a} < 0.2, {b}, np.sqrt({a}) * {c})
np.tanh({a}) ; np.sin({a}) ; np.cos({a}) * {b} ; np.exp(-np.abs({a})) ; np.log1p(np.abs({a}))
np.sqrt(np.abs({a}) + 0.5) ; np.arctan2({a}, np.abs({b}) + 1) ; np.logaddexp({a}, {b})
np.hypot({a}, np.abs({b}) + 1) ; (np.abs({a}) + 0.5) ** np.tanh(1.0 * {b}) ; np.expm1(np.sin({a}))
np.real({a}) * np.imag({b}) ; np.conj({a}) * {b} ; np.copysign({a}, {b}) ; {cast} ; {cast}
""")
DISCRETE = listed("""
{a} > {b} ; {a} <= {b} ; {a} == {b} ; {a} != {b} ; np.logical_xor({a}, {b}) ; np.isnan({a})
{a} & {b} ; {a} | {b} ; {a} ^ {b} ; np.invert({a}) ; np.left_shift({a}, {b}) ; np.sign({a})
np.right_shift({a}, {b}) ; np.floor({a}) ; np.round({a}) ; np.floor_divide({a}, {b})
np.remainder({a}, {b}) ; np.fmod({a}, {b}) ; np.argmax({a}, {axis}) ; np.argmin({a})
np.any({a}, {axes}) ; np.all({a}, {axes}) ; np.count_nonzero({a}, {axes})
np.argsort({a}, {axis}, stable=True)
""")
REDUCTIONS = listed("""
np.sum({a}, {axes}, keepdims={flag}) ; np.mean({a}, {axes}, keepdims={flag}) ; np.sum({a} * {b})
np.max({a}, {axes}, keepdims={flag}) ; np.min({a}, {axes}, initial=1) ; np.prod({a}, {axes})
np.var({a}, {axes}) ; np.sum({a}, {axes}, where={mask}) ; np.cumsum({a}, {axis})
np.cumprod({a}, {axis}) ; np.maximum.accumulate({a}, {axis}) ; np.sort({a}, {axis})
{a} - np.mean({a}, {axis}, keepdims=True) ; {a} - np.max({a}, {axes}, keepdims=True)
np.linalg.norm(np.abs({a}) + 0.5, axis={axis}) ; np.diff({a}, axis={axis}) ; np.trace({a})
np.nansum({a}, {axes}) ; np.median({a}, {axis})
""")
PRODUCTS = listed("""
{a} @ {matrix} ; np.dot({a}, {matrix}) ; {a}.mT @ {a} ; np.vdot({a}, {a}) ; np.outer({a}, {any})
np.tensordot({a}, {matrix}, (-1, 0)) ; np.einsum('...i,...i->...', {a}, {a} * {b})
np.einsum('...ij,...kj->...ki', {a}, {a}) ; np.multiply.outer({a}, {any}) ; {a} @ {any}
np.convolve(np.ravel({a}), np.ravel({any})[:3], 'same')
""")
MOVES = listed("""
np.concatenate([{a}, {a} * {b}], {axis}) ; np.stack([{a}, {a} + {b}, {a}], {axis}) ; np.copy({a})
np.roll({a}, {small}, {axis}) ; np.repeat({a}, 2, {axis}) ; np.tile({a}, 2) ; np.triu({a})
np.pad({a}, (1, 2), {padding}) ; {a}[{fancy}] ; {a}[{fancy}] ; {a}[{fancy}] ; np.zeros_like({a})
np.take_along_axis({a}, np.argsort({a}, -1, stable=True), -1) ; np.full_like({a}, {fitting})
{update} ; {update} ; np.array({constant}) ; np.concatenate([np.ravel({a}), np.ravel({any})])
""")
VIEWS = listed("""
{a}[{key}] ; {a}[{key}] ; {a}[{key}] ; {a}.T ; np.transpose({a}, {order}) ; {a}.reshape({shape})
np.flip({a}, {axis}) ; np.expand_dims({a}, {axis}) ; np.squeeze({a}) ; np.diagonal({a})
{a}.ravel() ; np.broadcast_to({a}, (2, *{a}.shape)) ; {a}.real
""")
WRITES = listed("""
{a}[{key}] = {value} ; {a}[{key}] = {value} ; {a}[{key}] += {value} ; {a}[{key}] *= {value}
{a}[{fancy}] = {value} ; {a}[{fancy}] += {value} ; np.add.at({a}, np.s_[{fancy}], {spread})
{a} += {fitting} ; {a} *= {fitting} ; {a} -= {a}[::-1] ; {a}[1:] = {a}[:-1] ; {a}[{mask}] = 1
{a}[{mask}] *= 2 ; np.multiply({a}, {fitting}, out={a}, where={mask}) ; {a}[...] = {a}.T
np.copyto({a}, {fitting}, where={mask})
""")
