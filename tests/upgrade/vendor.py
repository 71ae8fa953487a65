"""The model's part in the upgrade test: every reply that is to be bought, by either release."""

import threading
from collections import defaultdict

from tests.support.batch_server import BatchServer
from tests.support.model_server import Refuse, Say, call

#: The request gets no answer, and so is in flight when its worker is killed.
LOST = Refuse(500, "Nobody is left to hear this.")

#: The answers to each cue, in order. A request's cue is the one that comes last in its messages.
SCRIPT = {
    # Tools
    "Send order 1.": [call("pack", order=1)],
    "Packed 1.": [call("ship", order=1)],
    "Shipped 1.": ["It is on its way."],
    "Where is order 2?": [call("track", order=2)],
    "Tracked 2.": ["It is in Leeds."],
    "Refund order 3.": [call("refund", order=3)],
    "Refunded 3 by hand.": ["You have your money."],
    "Ask about order 4.": [call("consult", question="Is 4 in stock?")],
    "Is 4 in stock?": ["We have plenty."],
    "We have plenty.": ["It is in stock."],
    "Bill order 7.": [Say(calls=[("pack", {"order": 7}), ("invoice", {"order": 7})])],
    "Invoiced 7.": ["The bill is in the post."],
    "Discount order 8.": [call("discount", order=8)],
    "Took 10% off 8.": ["Eight is cheaper."],
    "Discount order 9.": [call("discount", order=9, percent=50)],
    "Took 50% off 9.": ["Nine is cheaper."],
    # One agent
    "Say hello.": ["Hello."],
    "Spend a little.": ["Spent."],
    "Take it slowly.": ["Step by step."],
    "Tell a story.": ["Once upon a time."],
    "Write this once.": [LOST],
    "Price a teapot.": [{"price": "19.90"}],
    "Price a kettle.": [Refuse(500), Refuse(404), {"price": "0"}],
    "Nothing is free.": [LOST, {"price": "24.50"}],
    "The roof leaks.": ["Call a roofer."],
    "The door sticks.": ["Call a joiner."],
    # A conversation
    "pack order 5.": [Say("One moment.", calls=[("pack", {"order": 5})])],
    "Packed 5.": ["It is in a box."],
    "Is it heavy?": [LOST, "Two kilos."],
    "Is it fragile?": ["Very."],
    "Thank you.": ["You are welcome."],
    # Batches
    "Pack order 6 tonight.": [call("pack", order=6)],
    "Packed 6.": ["It was packed overnight."],
    "Count the spoons.": ["Twelve spoons."],
    "Count the forks.": ["Nine forks."],
    # Patterns
    "Describe a cup.": ["Small."],
    "Describe a jug.": [LOST, "Tall."],
    "Describe a pot.": ["Round."],
    "Red?": ["Warm."],
    "Green?": [LOST, "Fresh."],
    "Blue?": ["Cool."],
    "Review the lease.": ["Clear.", LOST, "Fair."],
    "Review the van.": ["Rusty.", LOST, {"price": "900"}],
    "Write a slogan.": ["Buy pots."],
    "Buy pots.": [{"accept": False, "feedback": "Be warmer."}],
    "Be warmer.": ["Love pots."],
    "Love pots.": [LOST, {"accept": True}],
    "Plan a sale.": [{"tasks": [{"task": "Pick a day."}, {"task": "Pick a place."}]}],
    "Pick a day.": ["Friday."],
    "Pick a place.": [LOST, "The yard."],
    "The yard.": [{"final": {"price": "5"}}],
    "My kettle leaks.": [{"route": "repairs", "confidence": 0.9}],
    "Write a leaflet.": ["An outline."],
    "An outline.": [LOST, "A leaflet."],
    # Children
    "Name the cat.": [LOST, "Tom."],
    "Name the dog.": [LOST, "Rex."],
    "Greet Ann.": ["Hi, Ann."],
    "Greet Ben.": [LOST, "Hi, Ben."],
    "Greet Cy.": ["Hi, Cy."],
}


class Vendor(BatchServer):
    """It follows the script. Until `carry_on`, it leaves the lost requests, a poll and a submission unanswered."""

    def __init__(self):
        super().__init__()
        #: The requests that it has had, by cue.
        self.heard = defaultdict(list)
        self.unanswered = []
        self.carrying_on = threading.Event()
        self.script(self.follow_the_script)
        self.before["poll"] = self.keep_waiting
        self.after["create"] = lambda: self.keep_waiting() if len(self.batches) == 2 else None

    def follow_the_script(self, request):
        said = "\n".join(text for _, text in request.turns)
        cue = max(SCRIPT, key=said.rfind)
        with self.lock:
            answers = SCRIPT[cue][len(self.heard[cue]) :]
            self.heard[cue].append(request)
        if answers and answers[0] is LOST:
            self.keep_waiting()
        return answers[0] if answers else Refuse(400, f"The script has no more answers to {cue!r}.")

    def keep_waiting(self):
        self.unanswered.append(threading.current_thread())
        self.carrying_on.wait()

    def has_stalled_everything(self):
        return len(self.unanswered) == sum(LOST in answers for answers in SCRIPT.values()) + len(["poll", "create"])

    def carry_on(self):
        self.carrying_on.set()

    def close(self):
        self.carry_on()
        super().close()
