def pairs(log):
    return list(log.to_frame().itertuples(index=False, name=None))
