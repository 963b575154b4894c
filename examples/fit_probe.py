"""From a model and a list of texts to a calibrated probe. Run: python examples/fit_probe.py"""

import probescope

FACTS = """
Athens:Greece Baghdad:Iraq Bangkok:Thailand Beijing:China Berlin:Germany Bern:Switzerland
Bogota:Colombia Brussels:Belgium Budapest:Hungary Cairo:Egypt Canberra:Australia Caracas:Venezuela
Copenhagen:Denmark Dakar:Senegal Dublin:Ireland Hanoi:Vietnam Havana:Cuba Helsinki:Finland
Jakarta:Indonesia Kabul:Afghanistan Kathmandu:Nepal Lima:Peru Lisbon:Portugal Madrid:Spain
Moscow:Russia Nairobi:Kenya Oslo:Norway Ottawa:Canada Paris:France Rabat:Morocco Riga:Latvia
Rome:Italy Santiago:Chile Sofia:Bulgaria Stockholm:Sweden Tehran:Iran Tokyo:Japan Vienna:Austria
"""
cities, countries = zip(*(fact.split(":") for fact in FACTS.split()), strict=True)

# Each city and each country is in one true text and one false one, so no word gives the label.
pairs = zip(cities * 2, countries + countries[1:] + countries[:1], strict=True)
texts = [f"The city of {city} is in {country}." for city, country in pairs]
labels = [True] * len(cities) + [False] * len(cities)

model = "HuggingFaceTB/SmolLM2-135M-Instruct"
probe = probescope.fit_probe(model, texts, labels, subjects=cities * 2, layers=[14, 20])
print(probe.metrics[["value", "low", "high", "n"]])
print(probe.predict(["The city of Warsaw is in Poland.", "The city of Warsaw is in Mexico."]))
probe.save("capitals.safetensors", replace=True)
