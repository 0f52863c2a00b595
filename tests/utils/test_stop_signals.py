import signal

import pytest

from stylekit.utils.signals import defer_stop_signals


def test_the_first_signal_and_its_duplicate_only_request_a_stop():
    handler = signal.getsignal(signal.SIGTERM)
    with defer_stop_signals() as stop:
        assert not stop.is_requested
        signal.raise_signal(signal.SIGTERM)
        signal.raise_signal(signal.SIGTERM)
        assert stop.is_requested
    assert signal.getsignal(signal.SIGTERM) is handler


def test_only_an_abort_signal_interrupts_a_requested_stop(monkeypatch):
    monkeypatch.setattr("stylekit.utils.signals._DEBOUNCE_SECONDS", -1)
    with defer_stop_signals(abort_signals=[signal.SIGINT]):
        signal.raise_signal(signal.SIGINT)
        signal.raise_signal(signal.SIGTERM)
        with pytest.raises(KeyboardInterrupt):
            signal.raise_signal(signal.SIGINT)


def test_allow_interrupt_raises_on_a_signal_and_on_later_entry():
    with defer_stop_signals() as stop:
        with pytest.raises(KeyboardInterrupt), stop.allow_interrupt():
            signal.raise_signal(signal.SIGTERM)
        with pytest.raises(KeyboardInterrupt), stop.allow_interrupt():
            pytest.fail("the block was entered after a stop request")
