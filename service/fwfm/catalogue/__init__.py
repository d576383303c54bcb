"""The ads that a server holds, each version's rows for them, and auctions among them."""
