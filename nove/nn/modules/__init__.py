"""The layers. `nove.nn` exports them."""
