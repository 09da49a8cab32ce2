docs: {involved: 涉及, not_involved: 不涉及, unknown: 暂不能确定}
hardware: {"*": 总体}
