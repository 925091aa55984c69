"""Everyday requests that call for long answers, for a chat model that is given no data."""

from itertools import product, zip_longest

from ditto.errors import DittoError
from ditto.seeding import rng_for

_THEMES = (
    *("the sea", "autumn rain", "a long train journey", "an old friend", "the first snow", "leaving home", "the moon"),
    *("a city at night", "a lazy cat", "summer holidays", "a lighthouse", "growing old", "a mountain village"),
    *("Monday mornings", "a lost dog", "the harvest", "a birthday", "the desert", "coffee", "starting again"),
)
_GOALS = (
    *("learning Spanish", "running a first marathon", "saving money", "starting a bakery", "sleeping better"),
    *("moving to a new city", "learning the piano", "growing vegetables", "finding a new job", "training a puppy"),
    *("passing a math exam", "cooking at home", "writing a novel", "tidying a small flat", "planning a wedding"),
    *("learning to draw", "using less plastic", "speaking in public", "making new friends", "getting fit"),
)
_THINGS = (
    *("names for a coffee shop", "animals that live in forests", "things to pack for camping", "vegetarian dinners"),
    *("gifts for a grandmother", "words that describe weather", "hobbies for a rainy day", "names for a robot"),
    *("questions for a job interview", "games for a children's party", "uses for an empty jar", "musical instruments"),
    *("slogans for a bicycle shop", "films for a family evening", "kinds of fruit", "titles for a mystery novel"),
    *("cities worth a visit", "jobs that are done outdoors", "breakfast ideas", "ways to say thank you"),
)
_SUBJECTS = (
    *("the history of the bicycle", "how vaccines work", "the water cycle", "the fall of the Roman Empire"),
    *("working from home", "solar power", "social media and friendship", "public libraries", "how bees live"),
    *("inflation", "the printing press", "space travel", "school uniforms", "how the internet works", "volcanoes"),
    *("electric cars", "why we dream", "the rules of chess", "tourism in small towns", "ocean pollution"),
)
_LETTERS = (
    *("to a landlord about a broken heater", "to thank a retired teacher", "to apply for a job in a bookshop"),
    *("to invite the neighbors to a street party", "to complain about a late delivery", "to my future self"),
    *("to apologize to a friend", "to ask the council for a playground", "to welcome a new colleague"),
    *("to ask for a pay rise", "to a pen pal about my town", "to ask a company to sponsor our team"),
)
_HEROES = (
    *("a robot who wants to paint", "a girl who finds a map", "a dragon who is afraid of heights", "a forgetful king"),
    *("two brothers and a boat", "a detective on her last case", "a fox and a farmer", "an astronaut far from home"),
    *("a baker with a secret", "a ghost in a library", "a boy who talks to trees", "a clock that runs backwards"),
)
_PROGRAMS = (
    *("a to-do list", "a bank account", "a calculator", "a game of tic-tac-toe", "a library catalog", "a quiz"),
    *("a shopping cart", "a unit converter", "an address book", "a linked list", "a parking lot", "a calendar"),
)
_SUMS = (
    "A shop sells {a} pens a day at {b} cents each, and {c} more pens each day after. What does it earn in a week?",
    "A train covers {a} km at {b} km an hour, waits {c} minutes and returns at half the speed. How long is it away?",
    "Mia has {a} marbles, Tom has {b} more, and they give {c} to each of three friends. How many are left?",
    "A tank holds {a} liters. One pipe adds {b} liters an hour and a leak loses {c}. When is it full?",
    "What is {a} times {b}, divided by {c}?",
    "I owe {a} dollars at {c} percent a month and pay back {b} each month. What do I owe after a year?",
)
_AMOUNTS = ((144, 35, 6), (260, 48, 7), (375, 62, 9), (918, 27, 4))

# Each genre is every combination of a request, what it is about, and a constraint.
_GENRES = (
    (
        ("List 30 {}.", "Give me 50 {}.", "I need as many {} as you can think of.", "Suggest 25 {}."),
        _THINGS,
        ("", "Number them.", "Add a sentence on each.", "Do not name any twice.", "Separate them with commas."),
    ),
    (
        ("Write a long poem about {}.", "Write a poem of ten stanzas about {}.", "Write twelve haiku about {}."),
        _THEMES,
        ("", "Use simple words.", "Make it cheerful.", "Do not use the word 'the'."),
    ),
    (
        ("Make a 30-day plan for {}.", "Plan twelve weeks of {} for me.", "Give me 20 tips for {}."),
        _GOALS,
        ("", "Be specific.", "I have one hour a day.", "Use headings and bullet points."),
    ),
    (
        ("Write an essay on {}.", "Tell me all about {}.", "Write a blog post about {}.", "Write a speech on {}."),
        _SUBJECTS,
        ("", "Write at least 600 words.", "Use eight sections with titles.", "The readers are ten years old."),
    ),
    (
        ("Write a song about {}.", "Write the lyrics of a ballad about {}.", "Write a rap about {}."),
        _THEMES,
        ("", "Give it five verses.", "Include a chorus and a bridge.", "Make every line rhyme."),
    ),
    (
        ("Tell a long story about {}.", "Write a bedtime story about {}.", "Write a scene of a play about {}."),
        _HEROES,
        ("", "Use plenty of dialogue.", "Write about 800 words.", "End with a surprise."),
    ),
    (
        ("{}", "Help me with my homework. {}"),
        tuple(text.format(a=a, b=b, c=c) for text, (a, b, c) in product(_SUMS, _AMOUNTS)),
        ("Think step by step.", "Explain every step in words.", "Solve it in two ways, and check the result."),
    ),
    (
        ("Make a table of 20 {}.", "Compare 15 {} in a Markdown table.", "Write a JSON array of 20 {}."),
        _THINGS,
        ("", "Give each a rating and a comment.", "Give the good and bad points of each."),
    ),
    (
        ("Write a long letter {}.", "Draft a detailed email {}.", "Write three versions of a letter {}."),
        _LETTERS,
        ("", "Keep it formal.", "Write at least six paragraphs.", "End with a postscript."),
    ),
    (
        ("Write a Python program for {}.", "Write JavaScript for {}.", "Write 15 unit tests for {}."),
        _PROGRAMS,
        ("", "Comment every step.", "Handle every error.", "Then explain the code line by line."),
    ),
    (
        ("Write 20 questions and answers on {}.", "Make a quiz of 15 questions on {}.", "Outline a book on {}."),
        _SUBJECTS,
        ("", "Go from easy to hard.", "Use a numbered list."),
    ),
)


def long_requests(count: int, seed: object) -> list[str]:
    """Distinct requests that go round the genres. A smaller count gives a prefix of a larger one."""
    genres = [
        [f"{request.format(topic)} {constraint}".strip() for request, topic, constraint in product(*genre)]
        for genre in _GENRES
    ]
    for index, genre in enumerate(genres):
        rng_for(seed, "long requests", index).shuffle(genre)
    requests = [request for one_of_each in zip_longest(*genres) for request in one_of_each if request]
    if not 0 <= count <= len(requests):
        raise DittoError(
            f"There are {len(requests):,} built-in requests, and {count:,} were asked for. "
            "Ask for a number up to that, or give your own prompts."
        )
    return requests[:count]
