from simulated import RESPONSE, herds

import outof


def test_a_dot_in_a_side_formula_is_the_means_terms():
    fit = outof.fit(
        RESPONSE + "x + arm + offset(x / 9)", herds(zeros=0.2), dispformula="~ . - arm", ziformula="~ ."
    )
    assert list(fit.fixef("disp").index) == ["(Intercept)", "x"]
    assert list(fit.fixef("zi").index) == list(fit.fixef().index)
    assert not fit.model.design.parts["zi"].offset.any()


def test_a_dot_in_an_update_is_the_old_side_formula():
    fit = outof.fit(RESPONSE + "time", herds(), dispformula="~ x").update(dispformula="~ . + arm")
    assert list(fit.fixef("disp").index) == ["(Intercept)", "x", "arm[b]", "arm[c]"]
