from muster.web import chart_library


def test_only_the_core_of_plotly_is_served_with_its_licence():
    core = chart_library.read()
    assert len(core) < 1_500_000
    assert b"Licensed under the MIT license" in core[:200]


def test_a_bundle_of_another_layout_is_served_whole():
    bundle = b'var a=K((b,c)=>{"use strict";c.exports=d()});Plotly.register([e(),f()]);'
    assert chart_library.core_of(bundle) == bundle
